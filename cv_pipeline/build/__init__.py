"""From the typed config and the data's facts to a plan, and from the plan to objects.

All up to the plan works without torch, so that mistakes are answered at once.
"""
