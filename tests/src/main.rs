fn main() -> std::process::ExitCode {
    leveret::main()
}
