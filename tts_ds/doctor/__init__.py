"""What can be known about a run before it starts. docs/doctor.md describes the checks and the advice."""
