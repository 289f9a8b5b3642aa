"""The search for each shape's best tile. It knows a place only by what that offers."""
