"""Results for people: scores as text, `report.html`, and runs side by side. No TensorFlow."""
