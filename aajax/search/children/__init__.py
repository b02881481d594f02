"""Children: the small models that are trained only to score a policy."""
