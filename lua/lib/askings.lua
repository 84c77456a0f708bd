-- One asking of one question. A wait's name comes back after a retry, in the next generation and in
-- a later run of the same id, so whatever a person answers names the wait by its id.
--
-- data:<id>, field `decided`  how the run's latest approvals ended, which outlasts their journals
local KEPT, LONGEST_NAME = 20, 200

-- `<name>@<generation>-<digest>`. It is made of what every entry has, and rdurable/client/views.py
-- makes the same. `attempts` tells one backoff of a step from the next.
function waits.id(r, e, generation)
  generation = tonumber(generation or r.generation)
  local text = string.format('%s|%d|%d|%d|', r.stamp, generation, e.started, e.attempts or 0) .. e.name
  return e.name .. '@' .. digits[generation] .. '-' .. redis.sha1hex(text):sub(1, 12)
end

-- The name and the generation in an id; nothing if the text is not one.
function waits.parse_id(text)
  local name, generation = text:match('^(.*)@(%d+)%-' .. ('%x'):rep(12) .. '$')
  if name and #generation < 12 then return name, tonumber(generation) end
end

-- Whether it is still in time to be answered. Its timer may be due and not have fired yet.
function waits.answerable(r, e)
  local overdue = e.wake and e.wake <= clock.exact and e.kind ~= 'sleep' and e.kind ~= 'step'
  return e.open and not e.due and not overdue and not r.ended or false
end

local function shortened(text)
  if #text <= LONGEST_NAME then return text end
  return text:sub(1, LONGEST_NAME):gsub('[\192-\255][\128-\191]*$', '') .. '…'
end

-- How an entry that cannot be answered ended: {id, how, by, ended}.
function waits.ending(r, e, generation)
  local ending = { id = waits.id(r, e, generation), ended = e.ended }
  local current = not r.ended and tonumber(generation or r.generation) == r.generation
  if e.status == 'CANCELLED' or e.open and not current then
    ending.how = 'withdrawn'
  elseif e.kind == 'sleep' or e.kind == 'step' or e.status == 'FAILED' then
    ending.how = 'over'
  elseif e.status ~= 'COMPLETED' then
    ending.how = 'timed out'
  elseif e.kind == 'approval' then
    local decision = decode(e.output)
    ending.how = decision.approved and 'approved' or 'rejected'
    ending.by = type(decision.by) == 'string' and shortened(decision.by) or nil
  else
    ending.how = 'answered'
  end
  return ending
end

local function remembered(r)
  return decode(call('HGET', P .. 'data:' .. r.id, 'decided') or '[]')
end

-- Notes how an approval has just ended.
function waits.remember(r, e, generation)
  local endings, ending = remembered(r), waits.ending(r, e, generation)
  endings[#endings + 1] = ending
  if #endings > KEPT then table.remove(endings, 1) end
  call('HSET', P .. 'data:' .. r.id, 'decided', encode(endings))
  hooks.close_link(r, e, generation, ending)
end

-- The entry that an id names, if it can be answered. Otherwise nil, and its ending if that is known.
function waits.by_id(r, id)
  local name, generation = waits.parse_id(id)
  local e = journal.get(r, name, generation)
  if e and e.status ~= 'CUT' and waits.id(r, e, generation) == id then
    if generation == r.generation and waits.answerable(r, e) then return e end
    return nil, waits.ending(r, e, generation)
  end
  for _, ending in ipairs(remembered(r)) do
    if ending.id == id then return nil, ending end
  end
end
