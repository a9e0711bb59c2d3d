"""The shipped recipes, as YAML files named FAMILY-SIZE."""
