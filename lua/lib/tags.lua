-- Tags that a run gets after its start was written: from its own code, or from its ancestors.
--
-- A record's first `inherited` tags came from an ancestor with `inherit_tags`, and go on to its own children.
local MOST = 50 -- MAX_TAGS in rdurable/model/bounds.py

local function joined(id, first, second)
  local tags, has = {}, {}
  for _, list in ipairs({ first, second }) do
    for _, tag in ipairs(list) do
      if not has[tag] then tags[#tags + 1] = tag end
      has[tag] = true
    end
  end
  if #tags > MOST then
    refuse('LimitExceededError', 'run "' .. id .. '" would have ' .. #tags .. ' tags, and may have ' .. MOST .. '.')
  end
  return tags
end

-- Gives a child's spec the tags that its parent hands down. It writes nothing.
function children.inherit_tags(parent, spec)
  local handed = parent.tags or {}
  if not parent.inherit_tags then handed = { unpack(handed, 1, parent.inherited) } end
  if #handed == 0 then return end
  spec.tags = joined(spec.id, handed, spec.tags or {})
  spec.inherited = #handed
end

function lifecycle.add_tags(run, tags)
  if #tags == 0 then return end
  run.tags = joined(run.id, run.tags or {}, tags)
  for _, tag in ipairs(tags) do
    call('ZADD', keys.tag .. tag, run.stamp, run.id)
  end
  runs.touch(run)
end
