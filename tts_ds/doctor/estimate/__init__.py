"""The estimates of a run's memory and time on the planned hardware, and the advice that follows from them."""
