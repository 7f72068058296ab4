"""This package says what fitted archetypes mean: in other variables, and in real rows."""
