"""Operations on apps and their rows."""
