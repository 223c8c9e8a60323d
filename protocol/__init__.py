"""Values and pure logic. Nothing here does I/O, reads a clock or imports trio."""
