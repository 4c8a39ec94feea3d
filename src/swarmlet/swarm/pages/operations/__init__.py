"""Operations on pages."""
