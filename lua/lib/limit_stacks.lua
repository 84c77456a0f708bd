-- Steps that need several limits at once. A stack is a list of limits' keys, and its name is that list as JSON.
--
-- Each stack has a line of its own, and one ticket that stands for the whole line in another:
--   - while the stack's last limit is full, in that limit's line;
--   - otherwise in the line of its parent, which is the same list without the last limit.
-- So [api, tenant] queues at `api` once, however many steps it has, and steps aside in one move when `tenant` is
-- full. And all of [api, gpu, <any tenant>] step aside in one move, as [api, gpu], when `gpu` is.
--
-- waiters:l|<stack>  a line (fairness.lua) of references to steps, and of the names of longer stacks
-- stack:<stack>      its ticket, as JSON: `at`, the line that it is in; the `priority` and `fair_key` of the step
--                    that was first when it joined; and `turn`, the fair key under which it joined, if any
-- limit:<key>        `stacked` counts the steps that wait for it in any stack, and `tickets` those in its own line

local function parent_of(list)
  return #list == 2 and list[1] or encode({ unpack(list, 1, #list - 1) })
end

function stacks.ticket(stack)
  local text = call('GET', keys.stack .. stack)
  return text and decode(text)
end

-- The two lines that the stack's ticket may be in: its parent's, and its last limit's.
function stacks.places(stack)
  local list = decode(stack)
  return parent_of(list), list[#list]
end

-- What gives a member of a line its priority and fair key.
local function rank_of(member)
  if limits.is_stack(member) then return stacks.ticket(member) or {} end
  return runs.get((unpair(member:match('^%d+|(.*)$')))) or {}
end

-- A step has joined the stack's line (1) or left it (-1). A limit keeps its rule while it has such steps.
function stacks.count_step(stack, change)
  for _, key in ipairs(decode(stack)) do
    if call('HINCRBY', keys.limit .. key, 'stacked', change) == 0 then limits.remove_when_unused(key) end
  end
end

local function count_ticket(at, change)
  if not limits.is_stack(at) then call('HINCRBY', keys.limit .. at, 'tickets', change) end
end

local function take_ticket(stack, at, rank, score)
  local line = limits.line(at)
  local ticket = { at = at, priority = rank.priority, fair_key = rank.fair_key }
  if rank.fair_key or fairness.takes_turns(line) then
    -- A ticket joins again after each of its steps. Under the steps' own key, it would each time go behind
    -- all of that key's single steps.
    ticket.turn = '|' .. (rank.fair_key or '')
    fairness.join(line, stack, { priority = ticket.priority, fair_key = ticket.turn })
  else
    call('ZADD', line, score, stack) -- in order of arrival
  end
  count_ticket(at, 1)
  call('SET', keys.stack .. stack, encode(ticket))
end

-- Puts the stack's ticket where it belongs, and then its parent's. `why` is
--   'changed'  a member has joined or been withdrawn, so the ticket keeps its place if it keeps its priority
--   'served'   its first member has had a turn
--   'moved'    its last limit has filled up, or has room again
function stacks.place(stack, why)
  local list, ticket = decode(stack), stacks.ticket(stack)
  local parent, last = parent_of(list), list[#list]
  local first = call('ZRANGE', limits.line(stack), '0', '0', 'WITHSCORES')
  local rank = first[1] and rank_of(first[1])
  if why == 'changed' and ticket and rank and (ticket.priority or 0) == (rank.priority or 0) then return end
  if ticket then
    local joined_as = { priority = ticket.priority, fair_key = ticket.turn }
    fairness.leave(limits.line(ticket.at), stack, joined_as, why == 'served')
    count_ticket(ticket.at, -1)
  end
  if rank then
    local blocked = limits.blocks(last)
    take_ticket(stack, blocked and last or parent, rank, first[2])
    if not blocked then limits.stir(list[1]) end
  elseif ticket then
    call('DEL', keys.stack .. stack)
  end
  work.left = work.left - 0.25
  if #list > 2 then stacks.place(parent, why == 'served' and why or 'changed') end
end

-- For a ticket that is first in the line of something that has room. Moves it and returns true, unless its
-- own line may be served: it stood aside here and now goes back, or it must now stand aside.
function stacks.move(stack, at)
  local parent, last = stacks.places(stack)
  if at == parent and not limits.blocks(last) then return false end
  stacks.place(stack, 'moved')
  return true
end

-- Sends the stack that is first at this limit back to its parent, if that is where it came from.
function stacks.call_back(key)
  local first = limits.first(key)
  if first and limits.is_stack(first) and stacks.places(first) ~= key and not limits.blocks(key) then
    stacks.place(first, 'moved')
  end
end
