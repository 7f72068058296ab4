"""What the mixers compute with: groups, random numbers, the archetypes' span and transport."""
