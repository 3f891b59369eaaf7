"""The JSON API. Each request's docstring is its description, in OpenAPI and on the API page."""
