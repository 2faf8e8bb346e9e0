"""Defines the policy's schema, loads a policy, and finds the rules that match a pod."""

from webhook.documents.errors import PolicyError, Problem
from webhook.policy.load import DEFAULT_POLICY, load_policy, parse_policy, read_policy
from webhook.policy.matching import Policy

__all__ = ["DEFAULT_POLICY", "Policy", "PolicyError", "Problem", "load_policy", "parse_policy", "read_policy"]
