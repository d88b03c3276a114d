fn main() -> std::process::ExitCode {
    symheap_cli::oshfort()
}
