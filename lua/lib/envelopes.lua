-- An envelope stands in for a value that is encrypted or in the blob store (rdurable/payloads/envelopes.py).
-- It is JSON, so scripts pass it on like any value. In place of a text that is not JSON, such as a label or
-- a reason, there is a list that holds one envelope.

-- The size of a value before it was sealed.
function envelopes.plain_size(value)
  return tonumber(value:match('^{\t"rdurable":1,"size":(%d+)')) or #value
end

-- A text as JSON.
function envelopes.words_as_json(words)
  return type(words) == 'table' and words[1] or encode(words)
end
