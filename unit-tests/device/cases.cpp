// The cases share a translation unit, since each one costs the GPUs' compilers many seconds.
#include "cases/atomics.hpp"
#include "cases/collectives.hpp"
#include "cases/contexts.hpp"
#include "cases/ordering.hpp"
#include "cases/spaces.hpp"
#include "cases/transfers.hpp"
#include "cases/waits.hpp"
#include "cases/words.hpp"
