-- wrk script. Arguments: a file with each shape's head and tail on two lines, the id of message 0,
-- the number of the first message to send, and the number of paths to spread them over.
-- luacheck: globals init request done
local heads, tails = {}, {}
local first_id, n, paths

function init(args)
  local lines = io.lines(args[1])
  first_id, n, paths = tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  for head in lines do
    local tail = lines()
    local length = #head + #args[2] + #tail
    heads[#heads + 1] = " HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
      .. "Content-Length: " .. length .. "\r\n\r\n" .. head
    tails[#tails + 1] = tail
  end
end

function request()
  local shape = n % #heads + 1
  local text = "POST /in/" .. n % paths .. heads[shape] .. first_id + n .. tails[shape]
  n = n + 1
  return text
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(string.format("%d %d %d %d", summary.requests, failed, summary.duration, latency:percentile(99)))
end
