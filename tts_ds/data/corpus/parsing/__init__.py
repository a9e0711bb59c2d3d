"""The parsing that corpus formats share: lines, tables, columns, JSON Lines and folders."""
