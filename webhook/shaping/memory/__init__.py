"""This package sizes a pod's JVM containers. It plans first, as plain values, and writes afterwards.

`plan` chooses the containers and checks the pod's total. `container` sizes each one: it takes the need from
`formula`, the room in a first limit from `first_limit`, a raise after an OOM kill from `oom`, a stored size
from `measured`, and the ceilings from `limits`. `write` turns the plan into a patch. A second pass starts
from the annotation that `record` defines, and `second_pass` takes back what has become harmful.

Away from admission, `recommender` works measured sizes out, and `stepping` moves a stored size towards them.
"""
