"""Zips and tars, read in place: `index` lists an archive once, and `reading` fetches a member."""
