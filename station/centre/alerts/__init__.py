"""Telling people what they would want to know without opening the pages."""
