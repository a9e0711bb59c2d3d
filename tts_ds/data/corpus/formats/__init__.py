"""The corpus formats that `prepare` reads, a module for each. `layouts.py` names them."""
