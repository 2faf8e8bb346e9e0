"""This package reports what a policy would do to the pods of a cluster, and which JVMs there are at risk.

`inventory` gathers the pods of a cluster or a `checkout`, each in its `surroundings`, and a `ledger` accounts
for the rest. `pod` audits each one, and `auditor` and `quotas` add the results up to a `report`, which
`render` and `terminal` show. `recommend` sizes the same inventory from measured use, and `savings` shows it.
"""
