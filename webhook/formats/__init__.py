"""What podshaper keeps in annotations and ConfigMaps, and the names that users set.

Each stored format has a version, which `codec` checks. What a release wrote opens in every later one.
"""
