"""Places, the format that our stores share, and how anything is written safely."""
