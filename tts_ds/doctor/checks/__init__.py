"""The checks that `doctor` makes of the install, the devices, the recipe, the data and the disk."""
