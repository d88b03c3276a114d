// Making and destroying NVSHMEM's teams.
#pragma once

#include "arguments.hpp"

namespace symheap::nvshmem {
inline namespace SYMHEAP_PLATFORM {

inline shmem_team_config_t config(const char *routine, const nvshmem_team_config_t *theirs,
                                  long mask) {
    return {mask & NVSHMEM_TEAM_NUM_CONTEXTS ? not_null(routine, theirs, "config")->num_contexts
                                             : 0};
}

// Takes a split's new team, and gives the program its number at the end of the statement.
class NewTeam {
public:
    NewTeam(const char *routine, nvshmem_team_t *number)
        : number_(not_null(routine, number, "the new team")) {}
    ~NewTeam() { *number_ = detail::number_of(team_); }
    operator shmem_team_t *() { return &team_; }

private:
    nvshmem_team_t *number_;
    shmem_team_t team_ = SHMEM_TEAM_INVALID;
};

}  // namespace SYMHEAP_PLATFORM
}  // namespace symheap::nvshmem

inline int nvshmem_team_split_strided(nvshmem_team_t parent_team, int start, int stride, int size,
                                      const nvshmem_team_config_t *config, long config_mask,
                                      nvshmem_team_t *new_team) {
    namespace nv = symheap::nvshmem;
    const auto ours = nv::config(__func__, config, config_mask);
    return nv::named::team_split_strided(__func__, nv::team(__func__, parent_team), start, stride,
                                         size, &ours, SHMEM_TEAM_NUM_CONTEXTS,
                                         nv::NewTeam(__func__, new_team));
}

inline int nvshmem_team_split_2d(nvshmem_team_t parent_team, int xrange,
                                 const nvshmem_team_config_t *xaxis_config, long xaxis_mask,
                                 nvshmem_team_t *xaxis_team,
                                 const nvshmem_team_config_t *yaxis_config, long yaxis_mask,
                                 nvshmem_team_t *yaxis_team) {
    namespace nv = symheap::nvshmem;
    const auto x = nv::config(__func__, xaxis_config, xaxis_mask);
    const auto y = nv::config(__func__, yaxis_config, yaxis_mask);
    return nv::named::team_split_2d(__func__, nv::team(__func__, parent_team), xrange, &x,
                                    SHMEM_TEAM_NUM_CONTEXTS, nv::NewTeam(__func__, xaxis_team), &y,
                                    SHMEM_TEAM_NUM_CONTEXTS, nv::NewTeam(__func__, yaxis_team));
}

inline int nvshmem_team_get_config(nvshmem_team_t team, nvshmem_team_config_t *config) {
    namespace nv = symheap::nvshmem;
    shmem_team_config_t ours;
    const shmem_team_t handle = nv::team(__func__, team);
    if (nv::named::team_get_config(__func__, handle, SHMEM_TEAM_NUM_CONTEXTS, &ours)) return 1;
    *nv::not_null(__func__, config, "config") = {0, ours.num_contexts, 0};
    return 0;
}

inline void nvshmem_team_destroy(nvshmem_team_t team) {
    symheap::detail::named::team_destroy(__func__, symheap::nvshmem::team(__func__, team));
}
