"""An acoustic field station for frogs and toads."""
