"""Prepared data: flat, memory-mapped columns that are written once and shared.

A store holds all of a source's samples, before any split. Its tokens are codes into the source's
own dictionaries and its numbers are raw, so one store serves every seed, fold and vocabulary.
"""
