"""How a run starts: the kind of start, its resolved recipe, its data and model setup, and its folder."""
