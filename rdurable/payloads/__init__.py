"""The layer between values and the store, which encrypts them and moves large ones to the blob store.

To *seal* a value's JSON is to give the text that Redis stores for it: the JSON itself, or an *envelope*.
To *open* stored text is the reverse. Code above the store sees only open values, and Lua only sealed ones.
"""
