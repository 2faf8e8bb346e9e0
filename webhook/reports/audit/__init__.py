"""Audits each `pod` of an inventory. `auditor` and `quotas` add the results up to a `report`."""
