"""Sizes a pod's JVM containers. It plans first, as plain values, and writes afterwards.

`plan` chooses the containers, and checks the pod's total against its `limits`. `container` puts the questions
to `webhook.sizing`. `write` turns the plan into a patch, and `second_pass` takes back what now does harm.
"""
