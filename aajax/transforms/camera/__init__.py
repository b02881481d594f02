"""What cameras, compression and stains do to a photo. None of these transforms moves a pixel."""

__all__: list[str] = []
