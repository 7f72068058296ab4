"""The plain records that a result holds beside its model, in their stored forms."""
