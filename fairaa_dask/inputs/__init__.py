"""From any input, be it an array, a frame, a grid or a table file, to `Data`."""
