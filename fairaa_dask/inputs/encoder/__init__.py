"""What a table's columns mean, decided in the same way for files and for frames.

A file or a frame is a `Table` that yields batches. `plan` gives each column a role, from the user's
`options` and the rules in `defaults`. `scan` reads batches by that plan, turns their `entries` into
numbers and labels, and counts them. `settling` makes a `Recipe` of the counts, which is stored and
reads new rows as the fit's were read. `notes` and `summary` tell the user what was done.
"""
