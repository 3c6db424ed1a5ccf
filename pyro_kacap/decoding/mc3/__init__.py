"""MC³, which writes from left to right."""
