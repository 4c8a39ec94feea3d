"""Operations on changes."""
