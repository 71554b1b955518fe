"""Downloads: folders, zips, and the tables that describe their images."""
