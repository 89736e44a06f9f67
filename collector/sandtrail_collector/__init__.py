"""The daemon: loads journals into ClickHouse and answers questions about them."""
