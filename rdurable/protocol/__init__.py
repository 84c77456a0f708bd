"""What Python and Lua say to each other, and what they store. It holds declarations and no behaviour."""
