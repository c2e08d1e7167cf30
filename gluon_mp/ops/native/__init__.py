"""The operators in C++, for CPUs. The sources are in src/, and setup.py compiles them."""
