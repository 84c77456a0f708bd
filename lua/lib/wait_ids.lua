-- The ids of waits. A wait's name can come back after a retry, in the next generation or in a later run
-- of the same id. A person's answer names the wait by its id, so that it cannot reach a later question.
--
-- data:<id>, field `decided`  how the run's latest approvals ended, which outlasts their journals
local KEPT, LONGEST_NAME = 20, 200

-- `<name>@<generation>-<digest>`. It is made of what every entry has, and rdurable/client/views.py
-- makes the same. `attempts` tells one backoff of a step from the next.
function waits.id(run, entry, generation)
  generation = tonumber(generation or run.generation)
  local text = string.format('%s|%d|%d|%d|', run.stamp, generation, entry.started, entry.attempts or 0) .. entry.name
  return entry.name .. '@' .. digits[generation] .. '-' .. redis.sha1hex(text):sub(1, 12)
end

-- The name and the generation in an id; nothing if the text is not one.
function waits.parse_id(text)
  local name, generation = text:match('^(.*)@(%d+)%-' .. ('%x'):rep(12) .. '$')
  if name and #generation < 12 then return name, tonumber(generation) end
end

-- Whether it is still in time to be answered. Its timer may be due and not have fired yet.
function waits.answerable(run, entry)
  local overdue = entry.wake and entry.wake <= clock.exact and entry.kind ~= 'sleep' and entry.kind ~= 'step'
  return entry.open and not entry.due and not overdue and not run.ended or false
end

local function shortened(text)
  if #text <= LONGEST_NAME then return text end
  return text:sub(1, LONGEST_NAME):gsub('[\192-\255][\128-\191]*$', '') .. '…'
end

-- How an entry that cannot be answered ended: {id, how, by, ended}.
function waits.ending(run, entry, generation)
  local ending = { id = waits.id(run, entry, generation), ended = entry.ended }
  local current = not run.ended and tonumber(generation or run.generation) == run.generation
  if entry.status == 'CANCELLED' or entry.open and not current then
    ending.how = 'withdrawn'
  elseif entry.kind == 'sleep' or entry.kind == 'step' or entry.status == 'FAILED' then
    ending.how = 'over'
  elseif entry.status ~= 'COMPLETED' then
    ending.how = 'timed out'
  elseif entry.kind == 'approval' then
    local decision = decode(entry.output)
    ending.how = decision.approved and 'approved' or 'rejected'
    ending.by = type(decision.by) == 'string' and shortened(decision.by) or nil
  else
    ending.how = 'answered'
  end
  return ending
end

local function remembered(run)
  return decode(call('HGET', keys.data .. run.id, 'decided') or '[]')
end

-- Notes how an approval has just ended.
function waits.remember(run, entry, generation)
  local endings, ending = remembered(run), waits.ending(run, entry, generation)
  endings[#endings + 1] = ending
  if #endings > KEPT then table.remove(endings, 1) end
  call('HSET', keys.data .. run.id, 'decided', encode(endings))
  minted.close_link(run, entry, generation, ending)
end

-- The entry that an id names, if it can be answered. Otherwise nil, and its ending if that is known.
function waits.by_id(run, id)
  local name, generation = waits.parse_id(id)
  local entry = journal.get(run, name, generation)
  if entry and entry.status ~= 'CUT' and waits.id(run, entry, generation) == id then
    if generation == run.generation and waits.answerable(run, entry) then return entry end
    return nil, waits.ending(run, entry, generation)
  end
  for _, ending in ipairs(remembered(run)) do
    if ending.id == id then return nil, ending end
  end
end
