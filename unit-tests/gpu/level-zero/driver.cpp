// The test driver's devices and contexts, and the tables that the loader asks for.
#include <unistd.h>

#include <cstdio>

#include "objects.hpp"

namespace test_driver {

Options options;
Counts counts;
std::mutex &mutex = *new std::mutex;

void misuse(const char *call, const char *rule) {
    fprintf(stderr, "test driver: %s requires %s\n", call, rule);
    _exit(98);
}

bool may_wait() { return gettid() == getpid(); }

namespace {

char only_driver;
const auto DRIVER = reinterpret_cast<ze_driver_handle_t>(&only_driver);
const ze_device_handle_t DEVICES[] = {created(new _ze_device_handle_t{1}),
                                      created(new _ze_device_handle_t{2})};

// Answers a call that first counts its answers.
template <class Answer, class Write>
ze_result_t answer(uint32_t *count, Answer *answers, uint32_t available, Write write) {
    const uint32_t room = answers ? *count : 0;
    if (*count == 0 || *count > available) *count = available;
    for (uint32_t i = 0; i < room && i < available; ++i) write(answers[i], i);
    return ZE_RESULT_SUCCESS;
}

ze_result_t get_properties(ze_device_handle_t device, ze_device_properties_t *properties) {
    REQUIRE(is_live(device));
    REQUIRE_TYPE(properties, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
    properties->type = ZE_DEVICE_TYPE_GPU;
    properties->maxMemAllocSize = ALLOCATION_LIMIT;
    properties->uuid = {{device->name}};
    return ZE_RESULT_SUCCESS;
}

void describe_memory(ze_device_memory_properties_t &memory, uint32_t) {
    REQUIRE_TYPE(&memory, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
    memory.totalSize = MEMORY_BYTES;
}

void describe_group(ze_command_queue_group_properties_t &group, uint32_t ordinal) {
    REQUIRE_TYPE(&group, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
    group.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    if (ordinal != COPY_GROUP) group.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    group.maxMemoryFillPatternSize = 1;
    group.numQueues = 1;
}

ze_result_t get_access(ze_device_handle_t device, ze_device_memory_access_properties_t *access) {
    REQUIRE(is_live(device));
    REQUIRE_TYPE(access, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES);
    access->sharedSystemAllocCapabilities = options.system_access;
    return ZE_RESULT_SUCCESS;
}

ze_result_t get_link(ze_device_handle_t from, ze_device_handle_t to,
                     ze_device_p2p_properties_t *link) {
    REQUIRE(is_live(from) && is_live(to));
    REQUIRE_TYPE(link, ZE_STRUCTURE_TYPE_DEVICE_P2P_PROPERTIES);
    link->flags = options.peer_access;
    return ZE_RESULT_SUCCESS;
}

ze_result_t create_context(ze_driver_handle_t driver, const ze_context_desc_t *kind,
                           ze_context_handle_t *context) {
    const Lock lock(mutex);
    REQUIRE(driver == DRIVER);
    REQUIRE_TYPE(kind, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    *context = created(new _ze_context_handle_t);
    return ZE_RESULT_SUCCESS;
}

ze_result_t destroy_context(ze_context_handle_t context) {
    const Lock lock(mutex);
    REQUIRE(is_live(context));
    const int leaks = context->children;
    REQUIRE(leaks == 0);
    return destroy(context);
}

void fill_table(ze_global_dditable_t &table) {
    table.pfnInit = [](ze_init_flags_t) { return ZE_RESULT_SUCCESS; };
}

void fill_table(ze_driver_dditable_t &table) {
    table.pfnGet = [](uint32_t *count, ze_driver_handle_t *drivers) {
        return answer(count, drivers, 1, [](auto &driver, uint32_t) { driver = DRIVER; });
    };
    table.pfnGetApiVersion = [](ze_driver_handle_t driver, ze_api_version_t *version) {
        REQUIRE(driver == DRIVER);
        *version = options.version;
        return ZE_RESULT_SUCCESS;
    };
}

void fill_table(ze_device_dditable_t &table) {
    table.pfnGet = [](ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *devices) {
        REQUIRE(driver == DRIVER);
        return answer(count, devices, 2, [](auto &device, uint32_t i) { device = DEVICES[i]; });
    };
    table.pfnGetSubDevices = [](ze_device_handle_t, uint32_t *count, ze_device_handle_t *parts) {
        return answer(count, parts, 0, [](auto &, uint32_t) {});
    };
    table.pfnGetMemoryProperties = [](ze_device_handle_t, uint32_t *count, auto *memories) {
        return answer(count, memories, 1, describe_memory);
    };
    table.pfnGetCommandQueueGroupProperties = [](ze_device_handle_t, uint32_t *count, auto *all) {
        return answer(count, all, 2, describe_group);
    };
    table.pfnGetProperties = get_properties;
    table.pfnGetMemoryAccessProperties = get_access;
    table.pfnGetP2PProperties = get_link;
}

void fill_table(ze_context_dditable_t &table) {
    table.pfnCreate = create_context;
    table.pfnDestroy = destroy_context;
    table.pfnMakeMemoryResident = make_resident;
}

}  // namespace
}  // namespace test_driver

using namespace test_driver;

#define TABLE(name, type)                                                                     \
    ze_result_t zeGet##name##ProcAddrTable(ze_api_version_t, ze_##type##_dditable_t *table) { \
        *table = {};                                                                          \
        fill_table(*table);                                                                   \
        return ZE_RESULT_SUCCESS;                                                             \
    }

TABLE(Global, global)
TABLE(Driver, driver)
TABLE(Device, device)
TABLE(Context, context)
TABLE(Mem, mem)
TABLE(CommandList, command_list)
TABLE(EventPool, event_pool)
TABLE(Event, event)
