"""Write results as tables, GeoJSON, pictures and reports."""
