#include <level_zero/loader/ze_loader.h>
#include <level_zero/ze_api.h>
