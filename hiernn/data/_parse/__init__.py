"""From values as a file spells them to numbers, times, names, lists and tokens.

How a column is parsed is a format: a small frozen value that training decides from `ColumnStats`,
and that the schema stores. Every later use only applies it, to text or to values that are typed.
"""
