// Intel SHMEM's build options, which its tests include. symheap has none.
