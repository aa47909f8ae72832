"""Tables that are read a page of rows at a time, from an iterator or from files of our own."""
