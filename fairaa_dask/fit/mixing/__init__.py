"""The steps that give a solved model its mixer, and its rows their random numbers."""
