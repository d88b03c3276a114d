pub mod descriptor; pub mod ring;
